# JAVA_ARGS="-Dsite=0"
JAVA_ARGS="-Xmx2G -Dsite=1"

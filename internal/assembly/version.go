package assembly

import "runtime/debug"

const module = "github.com/trivium-mq/trivium"

// Version is this module's version as the go command recorded it, whether it is
// the program or a library in one.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, linked := range append(build.Deps, &build.Main) {
			if linked.Path == module && linked.Version != "" && linked.Version != "(devel)" {
				return linked.Version
			}
		}
	}
	return "devel"
}

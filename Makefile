# `make test` needs only Go. `make interop` and `make lint` also need a JDK with Maven, Python and
# Node; they install their libraries under build/. .ci/run lists the system packages.

FUZZTIME ?= 30s
# Property tests try the same cases each time. RAPID_SEED=0 picks others.
export RAPID_SEED ?= 1
# Flags for the matrix, as in: make matrix MATRIX='-clients rhea,stomp.py -scenarios text'
MATRIX ?=
# Flags for the fault run, as in: make faults FAULTS='-seed 7 -setups cluster'
FAULTS ?=
GOLANGCI_VERSION := v2.15.0
ARTEMIS_VERSION := 2.40.0

MAVEN := mvn --batch-mode --no-transfer-progress
GOLANGCI := build/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
ARTEMIS := build/apache-artemis-$(ARTEMIS_VERSION)
PAGES := internal/console/files examples/browser
PYTHON_SOURCES := interop/python examples/mqtt examples/stomp

# All but the race detector build as a release does, and so share one compilation.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

.PHONY: test binary dist stores clients interop matrix matrix-cluster matrix-artemis acceptance jms lint lint-go bench faults faults-short soak fuzz clean
.DELETE_ON_ERROR:

# The race detector needs a C compiler. Left to itself, Go turns cgo on only if it finds one.
test:
ifeq ($(shell CGO_ENABLED= go env CGO_ENABLED),1)
	CGO_ENABLED=1 go test -race ./...
else
	go test ./...
	@echo 'The race detector was off, because Go found no C compiler.'
endif

binary: build/go.mod
	go build -o build/trivium ./cmd/trivium

dist: build/go.mod
	rm -rf build/dist
	packaging/dist.sh build/dist linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

interop: matrix matrix-cluster acceptance jms stores faults-short

# The tests that need PostgreSQL.
stores:
	CGO_ENABLED=1 go test -race -tags interop -count 1 ./core/store/postgres ./internal/failover ./internal/assembly

matrix: clients
	go run ./interop $(MATRIX)

# A part of the matrix, with the senders on one node of a cluster and the receivers on another.
matrix-cluster: clients binary
	go run ./interop -cluster -binary build/trivium -report build/report-cluster -clients qpid-jms,paho-5,stomp.py \
		-scenarios text,large,wildcard,temporary-queue,groups,selector,redelivery,restart

matrix-artemis: clients $(ARTEMIS)/bin/artemis
	interop/artemis.sh $(ARTEMIS) -report build/report-artemis $(MATRIX)

acceptance: clients binary $(ARTEMIS)/bin/artemis
	go test -tags interop -count 1 -v ./interop/acceptance

jms: build/java/built binary
	$(MAVEN) --file interop/java test

lint-go: $(GOLANGCI)
	go vet -tags interop ./...
	$(GOLANGCI) run --build-tags interop ./...

lint: lint-go clients
	build/venv/bin/ruff check --config interop/python/pyproject.toml $(PYTHON_SOURCES)
	build/venv/bin/ruff format --check --config interop/python/pyproject.toml $(PYTHON_SOURCES)
	build/venv/bin/mypy --config-file interop/python/pyproject.toml $(PYTHON_SOURCES)
	rm -rf build/node/pages
	mkdir build/node/pages
	cp -R $(PAGES) build/node/pages
	cd build/node && npx eslint --max-warnings 0 . && npx tsc --noEmit && npx tsc --project tsconfig.pages.json
	$(MAVEN) --quiet --file interop/java test-compile
	shellcheck .ci/run interop/artemis.sh packaging/dist.sh packaging/debian/p*
	shellcheck --external-sources --source-path SCRIPTDIR examples/*.sh examples/*/run examples/*/*.sh

bench: build/java/built
	go run ./interop/bench

faults: binary
	go run ./interop/faults $(FAULTS)

faults-short: binary
	go run ./interop/faults -short

soak: binary
	go run ./interop/soak

# go test fuzzes one target at a time. Unbounded, minimising its finds would take most of that time.
fuzz:
	@set -e; for package in $$(go list ./...); do \
		targets=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$targets" | grep '^Fuzz'); do \
			echo "$$package $$target"; \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x $$package; \
		done; \
	done

clean:
	rm -rf build

clients: build/java/built build/venv/installed build/node/built

# A module of its own keeps the Go files that npm packages ship out of ./...
build/go.mod:
	mkdir -p build
	echo 'module build' > $@

build/java/built: interop/java/pom.xml $(shell find interop/java/src/main -name '*.java') | build/go.mod
	rm -rf build/java/lib
	$(MAVEN) --quiet --file interop/java compile dependency:copy-dependencies
	touch $@

build/venv/installed: interop/python/requirements.txt | build/go.mod
	python3 -m venv build/venv
	build/venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

build/node/installed: interop/node/package.json interop/node/package-lock.json | build/go.mod
	mkdir -p build/node
	cp $^ build/node
	cd build/node && npm ci --no-audit --no-fund
	touch $@

# Node looks for packages beside the sources, so they are compiled and linted in a copy.
build/node/built: build/node/installed $(wildcard interop/node/*)
	rm -f build/node/*.ts
	cp interop/node/*.* build/node
	cd build/node && npx tsc
	touch $@

$(GOLANGCI): | build/go.mod
	GOBIN="$(abspath $(@D))" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

$(ARTEMIS)/bin/artemis: | build/go.mod
	$(MAVEN) --quiet dependency:copy -DoutputDirectory=build \
		-Dartifact=org.apache.activemq:apache-artemis:$(ARTEMIS_VERSION):tar.gz:bin
	tar -xzf $(ARTEMIS)-bin.tar.gz -C build
	rm $(ARTEMIS)-bin.tar.gz

# docs/install.md and docs/internals/testing.md describe these targets.

PREFIX  ?= /usr/local
VERSION ?= $(shell sed -n 's/^var Number = "\(.*\)"/\1/p' internal/version/version.go)
ARCHES  ?= amd64 arm64 arm
LDFLAGS_GO ?= -s -w

# One setting for every target, so that they all share Go's build cache.
export CGO_ENABLED := 0
export CLANG ?= clang-16

COMMANDS := oprof oprofd oprof-report
BINARIES := $(COMMANDS:%=bin/%)
MODULES  := $(dir $(wildcard go.mod test/*/go.mod))
STAGES   := cmd collector daemon events internal report store symbolize
SOURCES  := Makefile go.mod $(shell find $(STAGES) -name testdata -prune -o -type f ! -name '*_test.go' -print)
GO_BUILD  = go build -ldflags '$(LDFLAGS_GO) -X oprof/internal/version.Number=$(VERSION)'
GO_TEST   = go test -count=1 -timeout 30m $(TESTFLAGS)

.PHONY: all build manual cross run test test-race test-vm test-deploy test-browser test-otel test-elastic \
	bench lint typecheck vet generate install install-compat uninstall deb rpm clean FORCE
.NOTPARALLEL:

all: build manual

build:
	$(GO_BUILD) -o bin/ $(COMMANDS:%=./cmd/%)

# "make && sudo make install" must work where root has no Go on its PATH, so
# install asks Go for nothing while these files are up to date.
$(BINARIES): $(SOURCES)
	$(GO_BUILD) -o $@ ./cmd/$(@F)
	@touch $@

manual: build/share/.made
build/share/.made: $(SOURCES)
	rm -rf build/share
	for command in $(COMMANDS); do \
		GOARCH= go run -tags manual -ldflags '-X oprof/internal/version.Number=$(VERSION)' ./cmd/$$command build/share || exit; \
	done
	@touch $@

cross: $(ARCHES:%=build/%/bin)
build/%/bin: FORCE
	GOARCH=$* GOARM=7 $(GO_BUILD) -o $@/ $(COMMANDS:%=./cmd/%)

# The work is the Go compiler rebuilding part of the standard library.
run: build
	bin/oprof record --session-dir oprof_data $$([ "$$(id -u)" = 0 ] && echo -a) -- go build -a strconv
	bin/oprof-report --session-dir oprof_data pprof -o cpu.pb.gz
	@# Its warnings would repeat those above.
	bin/oprof-report --session-dir oprof_data -l >oprof_data/symbols.txt 2>/dev/null
	@head -n 20 oprof_data/symbols.txt
	@echo; echo "The whole profile is in cpu.pb.gz: go tool pprof -http=: cpu.pb.gz"

test:
	$(GO_TEST) ./...

# The packages that start goroutines, in their code or their tests. Those under
# test/ run the programs, which the detector would not see into.
CONCURRENT = $(shell grep -rlE '^\s*go [a-zA-Z]|\.Go\b|\.AfterFunc\b' --include='*.go' --exclude-dir=testdata \
	$(STAGES) | xargs dirname | sort -u)

test-race:
	CGO_ENABLED=1 $(GO_TEST) -race $(CONCURRENT:%=./%)

test-vm: cross
	test/vm/fetch-guests build/guests
	OPROF_TEST_BUILD='$(CURDIR)/build' $(GO_TEST) ./test/vm

test-deploy test-browser test-otel test-elastic: test-%:
	cd test/$* && $(GO_TEST) ./...

bench:
	go test -run '^$$' -bench . -benchmem -p 1 $(TESTFLAGS) $$(go list ./... | grep -v '^oprof/test/')
	go test -run '^$$' -bench . -benchtime 1x -timeout 60m $(TESTFLAGS) ./test/bench

lint:
	for module in $(MODULES); do (cd $$module && golangci-lint run --build-tags manual ./...) || exit; done

# The page's scripts, by their JSDoc. It needs TypeScript 5.5 or later.
typecheck:
	tsc -p report/web

vet:
	for arch in $(ARCHES); do GOARCH=$$arch go build ./... && GOARCH=$$arch go vet ./... || exit; done

generate:
	go generate ./...

install: $(BINARIES) manual
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' deploy/install files bin build/share

install-compat: install
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' deploy/install links

uninstall:
	PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' deploy/install remove

build/nfpm: deploy/package/go.mod
	GOARCH= go build -C deploy/package -ldflags '-s -w' -o '$(CURDIR)/$@' github.com/goreleaser/nfpm/v2/cmd/nfpm

deb rpm: cross manual build/nfpm
	for arch in $(ARCHES); do deploy/package/pack $@ $$arch '$(VERSION)' || exit; done

clean:
	rm -rf bin build dist

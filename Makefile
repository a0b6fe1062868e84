GO ?= go

GOLANGCI_LINT_VERSION := v2.12.2
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rocecap
TOOLS := $(CACHE)/tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm

# The linter's cache holds absolute paths but is keyed by content, so a shared
# one reports the findings of another checkout, without their exemptions.
export GOLANGCI_LINT_CACHE := $(CACHE)/lint$(CURDIR)

# The committed BPF objects are compared byte for byte, so the compiler is pinned.
export BPF2GO_CC ?= clang-19
export BPF2GO_STRIP ?= llvm-strip-19

PACKAGES ?= ./...

# The compiler spends less time collecting garbage, for some more memory.
QUICKLY := GOGC=400

.PHONY: build demo test generate lint bench

# The verbs source needs cgo and one header. Go's build cache does not notice a
# header appearing, so the tag verbs_h tells it.
HAS_VERBS_H = [ "$$($(GO) env CGO_ENABLED)" = 1 ] && \
	echo '\#include <infiniband/verbs.h>' | $$($(GO) env CC) $$($(GO) env CGO_CPPFLAGS CGO_CFLAGS) -E - >/dev/null 2>&1

build:
	@[ "$$CGO_ENABLED" = 0 ] || [ "$$($(GO) env GOOS)" != linux ] || { $(HAS_VERBS_H); } || sh scripts/install-packages build || true
	@if $(HAS_VERBS_H); then tags=verbs_h; else tags=; \
		echo "Building without the verbs source, which needs Linux, cgo, a C compiler and libibverbs-dev (or rdma-core-devel)." >&2; \
	fi; stamp=$$(sh packaging/describe ldflags) || exit; set -x; $(GO) build -tags "$$tags" -ldflags "$$stamp" -o rocecap ./cmd/rocecap

# make && sudo make install; see docs/install.md
.PHONY: install uninstall package
PREFIX ?= /usr/local
install uninstall: export PREFIX := $(PREFIX)
install package: export GO := $(GO)

install: $(if $(GOARCH)$(VERSION),build,rocecap)
	@stage=$$(mktemp -d) && trap 'rm -rf "$$stage"' EXIT && sh packaging/stage ./rocecap "$$stage" && sh "$$stage/install"

# Root often has no Go, so install builds only if it must.
rocecap: go.mod go.sum $(shell find bpf cmd config filter internal loader offload packet rdma ring roce -type f ! -name '*_test.go' ! -path '*/testdata/*' ! -path '* *')
	@command -v $(GO) >/dev/null || { echo "./rocecap is missing or out of date, and $(GO) is not on PATH: run make first, without sudo" >&2; exit 1; }
	@$(MAKE) --no-print-directory build
	@touch $@

uninstall:
	@sh packaging/uninstall

# make package GOARCH=arm64 MAINTAINER='NAME <ADDRESS>' LICENSE=SPDX-ID
package: export DIST ?= dist
package: export MAINTAINER ?= unspecified
package: export LICENSE ?=
package: export PACKAGE_BUILDFLAGS ?= -trimpath
package: export NFPM := $(NFPM)
package: $(NFPM)
	@sh packaging/package

# It runs here, whatever the package is for.
$(NFPM):
	env -u GOOS -u GOARCH -u CC -u CGO_ENABLED $(QUICKLY) GOBIN='$(@D)' $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

demo: build
	sh scripts/as-root ./rocecap demo

# make test PACKAGES=./filter TESTFLAGS='-run Parse -v'
test:
	sh scripts/install-packages test lab
	command -v chromium || command -v chromium-browser || command -v google-chrome || sh scripts/install-packages browser || true
	sh scripts/as-root $(GO) test -vet=off -count=1 -timeout=25m $(TESTFLAGS) $(PACKAGES)

# The recorder's workers under the race detector: by themselves, and in the daemon, which GOFLAGS builds with it too.
.PHONY: race
race:
	sh scripts/as-root env GOFLAGS=-race $(GO) test -vet=off -count=1 -run 'Workers|EveryFrameIsAccountedFor' ./internal/recorder ./test/daemon

generate:
	sh scripts/install-packages generate
	$(GO) generate ./...

lint: $(GOLANGCI_LINT)
	$(QUICKLY) $(GO) vet $(PACKAGES)
	$(QUICKLY) $(GOLANGCI_LINT) run $(PACKAGES)

.PHONY: tools
tools: $(NFPM) $(GOLANGCI_LINT)

$(GOLANGCI_LINT):
	sh scripts/from-conda-forge golangci-lint $(GOLANGCI_LINT_VERSION:v%=%) '$@' || \
		$(QUICKLY) GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

# make bench SUITE=capture ROUNDS=3, SUITE=daemon CHURN=10m, or SUITE=peer BASELINE=path/to/earlier/rocecap
bench: build
	sh scripts/install-packages bench
	$(GO) build -tags verbs_h -o bin/bench ./bench
	sh scripts/as-root bin/bench -rocecap ./rocecap $(if $(ROUNDS),-rounds $(ROUNDS)) $(if $(CHURN),-churn $(CHURN)) $(if $(BASELINE),-baseline '$(BASELINE)') $(SUITE)

# make hardware-check DEVICE=mlx5_0 PEER=192.0.2.2; see docs/hardware-check.md
.PHONY: hardware-check
hardware-check: build
	$(GO) build -o bin/hardware-check ./scripts/hardware-check
	sh scripts/as-root bin/hardware-check -device '$(DEVICE)' -peer '$(PEER)' -vf '$(VF)' -intrusive '$(INTRUSIVE)' $(if $(REPORT),-report '$(REPORT)')

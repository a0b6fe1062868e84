GO ?= go

GOLANGCI_LINT_VERSION := v2.15.0
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rocecap/tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint

# The committed BPF objects are compared byte for byte, so the compiler is pinned.
export BPF2GO_CC ?= clang-19
export BPF2GO_STRIP ?= llvm-strip-19

PACKAGES ?= ./...

.PHONY: build demo test generate lint bench

# The verbs source needs cgo and one header. Go's build cache does not notice a
# header appearing, so the tag verbs_h tells it.
HAS_VERBS_H = [ "$$($(GO) env CGO_ENABLED)" = 1 ] && \
	echo '\#include <infiniband/verbs.h>' | $$($(GO) env CC) $$($(GO) env CGO_CPPFLAGS CGO_CFLAGS) -E - >/dev/null 2>&1

build:
	@[ "$$CGO_ENABLED" = 0 ] || [ "$$($(GO) env GOOS)" != linux ] || { $(HAS_VERBS_H); } || sh scripts/install-packages build || true
	@if $(HAS_VERBS_H); then tags=verbs_h; else tags=; \
		echo "Building without the verbs source, which needs Linux, cgo, a C compiler and libibverbs-dev (or rdma-core-devel)." >&2; \
	fi; set -x; $(GO) build -tags "$$tags" -o rocecap ./cmd/rocecap

demo: build
	sh scripts/as-root ./rocecap demo

# make test PACKAGES=./filter TESTFLAGS='-run Parse -v'
test:
	sh scripts/install-packages test lab
	command -v chromium || command -v chromium-browser || command -v google-chrome || sh scripts/install-packages browser || true
	sh scripts/as-root $(GO) test -count=1 -timeout=20m $(TESTFLAGS) $(PACKAGES)

generate:
	sh scripts/install-packages generate
	$(GO) generate ./...

lint: $(GOLANGCI_LINT)
	$(GO) vet $(PACKAGES)
	$(GOLANGCI_LINT) run $(PACKAGES)

$(GOLANGCI_LINT):
	GOBIN='$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

# make bench SUITE=capture ROUNDS=3, or SUITE=daemon CHURN=10m
bench: build
	sh scripts/install-packages bench
	$(GO) build -tags verbs_h -o bin/bench ./bench
	sh scripts/as-root bin/bench -rocecap ./rocecap $(if $(ROUNDS),-rounds $(ROUNDS)) $(if $(CHURN),-churn $(CHURN)) $(SUITE)

# make hardware-check DEVICE=mlx5_0 PEER=192.0.2.2; see docs/hardware-check.md
.PHONY: hardware-check
hardware-check: build
	$(GO) build -o bin/hardware-check ./scripts/hardware-check
	sh scripts/as-root bin/hardware-check -device '$(DEVICE)' -peer '$(PEER)' -vf '$(VF)' -intrusive '$(INTRUSIVE)' $(if $(REPORT),-report '$(REPORT)')

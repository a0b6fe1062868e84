version: "2"

run:
  timeout: 10m

linters:
  default: none
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - govet
    - ineffassign
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - staticcheck
    - unconvert
    - unparam
    - unused
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    errcheck:
      check-type-assertions: true
      # A message that cannot be printed has nowhere else to go. Close is not
      # listed: where its error does not matter, say so with "_ =".
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    govet:
      enable:
        - nilness
        - unusedwrite
    revive:
      enable-default-rules: true
      rules:
        # QPs is the plural of QP, not queries per second.
        - name: var-naming
          arguments: [["QPS"], []]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      # Closing what a test has finished with is not what it tests.
      - path: _test\.go
        linters: [errcheck]
        source: 'defer .*Close\(|Cleanup\(.*Close\('

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/rocecap/rocecap

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

# packaging/package sets the variables, and runs nfpm in the staged folder.
name: rocecap
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
arch: ${GOARCH}
section: net
maintainer: ${MAINTAINER}
description: |-
  flight recorder for RoCE (RDMA over Converged Ethernet)
  Captures RDMA traffic, also where it bypasses the kernel, writes pcapng
  for Wireshark, and says which process lost which packet.
  The service is neither started nor enabled by this package.

contents:
  - {src: bin/rocecap, dst: /usr/bin/rocecap}
  - {src: lib/systemd/system/rocecap.service, dst: /usr/lib/systemd/system/rocecap.service}
  - {src: lib/systemd/system-preset/80-rocecap.preset, dst: /usr/lib/systemd/system-preset/80-rocecap.preset}
  - {dst: /etc/rocecap, type: dir}
  - {src: share/doc/rocecap/examples/config.yaml, dst: /etc/rocecap/config.yaml, type: config|noreplace}
  - {src: share/doc/rocecap, dst: /usr/share/doc/rocecap, type: tree}
  - {src: share/rocecap/rocecap-ompi.lua, dst: "/usr/lib/${MULTIARCH}/wireshark/plugins/rocecap-ompi.lua", expand: true, packager: deb}
  - {src: share/rocecap/rocecap-ompi.lua, dst: /usr/lib64/wireshark/plugins/rocecap-ompi.lua, packager: rpm}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/rocecap, dst: /usr/share/bash-completion/completions/rocecap}
  - {src: share/fish/vendor_completions.d/rocecap.fish, dst: /usr/share/fish/vendor_completions.d/rocecap.fish}
  - {src: share/zsh/site-functions/_rocecap, dst: /usr/share/zsh/vendor-completions/_rocecap, packager: deb}
  - {src: share/zsh/site-functions/_rocecap, dst: /usr/share/zsh/site-functions/_rocecap, packager: rpm}

scripts:
  postinstall: ../hooks/after-install
  preremove: ../hooks/before-remove
  postremove: ../hooks/after-remove

# libibverbs is opened at run time, and only the verbs source needs it.
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
    recommends: [libibverbs1, ibverbs-providers]
  rpm:
    depends: ["glibc >= ${GLIBC}"]
    recommends: [libibverbs]

rpm:
  # Not the builder's name, so that two builds give the same bytes.
  buildhost: localhost
  packager: ${MAINTAINER}

name: oprof
version: ${VERSION}
arch: ${ARCH}
section: devel
maintainer: The oprof authors
license: MIT
description: |-
  Always-on sampling profiler for Linux
  oprof samples the whole machine with whole call stacks, keeps the history
  within a fixed disk budget, and reports on any stretch of it as text, pprof,
  flame graphs or OpenTelemetry profiles.
contents:
  - src: ${STAGE}/usr
    dst: /usr
    expand: true
  - dst: /usr/share/doc/oprof
    type: dir
scripts:
  postinstall: deploy/package/after-install
  preremove: deploy/package/before-remove
  postremove: deploy/package/after-remove
overrides:
  deb:
    depends: [passwd]
  rpm:
    depends: [/usr/sbin/groupadd]

# deploy/release runs nfpm in a copy of this folder, to which it has added the built files.
name: wrenmq
arch: ${ARCHITECTURE}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: github.com/wrenmq/wrenmq
description: |
  MQTT broker with an AMQP 0-9-1 server built in
  WrenMQ serves MQTT 3.1, 3.1.1 and 5.0 to devices, and RabbitMQ's dialect of
  AMQP 0-9-1 to their backends, from one process and one store.
depends: [passwd, init-system-helpers]
scripts:
  preinstall: preinst
  postinstall: postinst
  preremove: prerm
  postremove: postrm
contents:
  - {src: wrenmq, dst: /usr/bin/wrenmq, file_info: {mode: 0755}}
  # It may hold passwords.
  - {src: wrenmq.toml, dst: /etc/wrenmq/wrenmq.toml, type: config|noreplace, file_info: {mode: 0640, group: wrenmq}}
  - {src: wrenmq.service, dst: /lib/systemd/system/wrenmq.service, file_info: {mode: 0644}}
  - {src: completion.bash, dst: /usr/share/bash-completion/completions/wrenmq}
  - {src: completion.zsh, dst: /usr/share/zsh/vendor-completions/_wrenmq}
  - {src: completion.fish, dst: /usr/share/fish/vendor_completions.d/wrenmq.fish}
  - {src: THIRD-PARTY-NOTICES.txt, dst: /usr/share/doc/wrenmq/THIRD-PARTY-NOTICES.txt}

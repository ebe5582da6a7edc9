version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gochecknoinits
    - gocritic
    - loggercheck
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars

  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(os\.Exit|log\.Fatal.*|klog\.(Fatal|Exit).*)$
          msg: the library never exits the process
    gocritic:
      disabled-checks: [appendAssign, exitAfterDefer, ifElseChain]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming

    # Imports point down this list: cmd, controller, sharding, internal/protocol, lease, observability, deploy.
    # A test may import what it likes of them.
    depguard:
      rules:
        controller:
          files: ["${base-path}/controller/**", "!$test"]
          deny:
            - {pkg: envshard.dev/envshard/cmd, desc: imports point down}
            - {pkg: envshard.dev/envshard/internal/sandbox, desc: the library starts no servers}
        engine:
          files: ["${base-path}/controller/internal/engine/**", "!$test"]
          deny: [{pkg: envshard.dev/envshard/controller, desc: the state machine does no I/O}]
        sharding:
          files: ["${base-path}/sharding/**", "!$test"]
          deny:
            - {pkg: envshard.dev/envshard/cmd, desc: imports point down}
            - {pkg: envshard.dev/envshard/controller, desc: imports point down}
        protocol:
          files: ["${base-path}/internal/protocol/**", "!$test"]
          deny:
            - {pkg: envshard.dev/envshard/cmd, desc: imports point down}
            - {pkg: envshard.dev/envshard/controller, desc: imports point down}
            - {pkg: envshard.dev/envshard/sharding, desc: imports point down}
        # Each package of the protocol may import only those that its rule allows.
        protocol-member:
          files: ["${base-path}/internal/protocol/member/**", "!$test"]
          list-mode: lax
          allow:
            - envshard.dev/envshard/internal/protocol/format
            - envshard.dev/envshard/internal/protocol/liveness
            - envshard.dev/envshard/internal/protocol/leaseclient
            - envshard.dev/envshard/internal/protocol/roster
            - envshard.dev/envshard/internal/protocol/planner
            - envshard.dev/envshard/internal/protocol/crash
            - envshard.dev/envshard/internal/protocol/decision
            - envshard.dev/envshard/internal/protocol/fence
          deny: [{pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}]
        protocol-fence:
          files: ["${base-path}/internal/protocol/fence/**", "!$test"]
          list-mode: lax
          allow:
            - envshard.dev/envshard/internal/protocol/format
            - envshard.dev/envshard/internal/protocol/liveness
            - envshard.dev/envshard/internal/protocol/roster
            - envshard.dev/envshard/internal/protocol/crash
            - envshard.dev/envshard/internal/protocol/decision
          deny: [{pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}]
        protocol-rules:
          files: ["${base-path}/internal/protocol/decision/**", "${base-path}/internal/protocol/planner/**", "${base-path}/internal/protocol/crash/**", "!$test"]
          list-mode: lax
          allow:
            - envshard.dev/envshard/internal/protocol/format
            - envshard.dev/envshard/internal/protocol/liveness
            - envshard.dev/envshard/internal/protocol/roster
          deny: [{pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}]
        protocol-roster:
          files: ["${base-path}/internal/protocol/roster/**", "!$test"]
          list-mode: lax
          allow:
            - envshard.dev/envshard/internal/protocol/format
            - envshard.dev/envshard/internal/protocol/liveness
          deny: [{pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}]
        protocol-base:
          files: ["${base-path}/internal/protocol/format/**", "${base-path}/internal/protocol/liveness/**", "${base-path}/internal/protocol/leaseclient/**", "!$test"]
          deny: [{pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}]
        lease:
          files: ["${base-path}/lease/**", "!$test"]
          deny:
            - {pkg: envshard.dev/envshard/cmd, desc: imports point down}
            - {pkg: envshard.dev/envshard/controller, desc: imports point down}
            - {pkg: envshard.dev/envshard/sharding, desc: imports point down}
            - {pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}
        bottom:
          files: ["${base-path}/observability/**", "${base-path}/deploy/**", "${base-path}/internal/**", "!${base-path}/internal/courier/**", "!${base-path}/internal/protocol/**", "!$test"]
          deny:
            - {pkg: envshard.dev/envshard/cmd, desc: imports point down}
            - {pkg: envshard.dev/envshard/controller, desc: imports point down}
            - {pkg: envshard.dev/envshard/sharding, desc: imports point down}
            - {pkg: envshard.dev/envshard/internal/protocol, desc: imports point down}
            - {pkg: envshard.dev/envshard/lease, desc: imports point down}
        courier:
          files: ["${base-path}/internal/courier/**", "${base-path}/cmd/courier/**", "!$test"]
          list-mode: lax
          allow: [envshard.dev/envshard/internal/courier]
          deny:
            - {pkg: envshard.dev/envshard/controller/internal, desc: courier uses only the public API}
            - {pkg: envshard.dev/envshard/internal, desc: courier uses only the public API}
        tests:
          files: ["$test"]
          deny:
            - {pkg: github.com/onsi, desc: tests use the testing package}
            - {pkg: github.com/stretchr/testify, desc: tests use the testing package}

  exclusions:
    presets: [std-error-handling]
    rules:
      - path: ^(cmd|hack|test|internal/sandbox/tool/find)/|_test\.go$
        linters: [forbidigo]
      - path: (^|/)internal/
        text: "^exported: "
        linters: [revive]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [envshard.dev/envshard]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

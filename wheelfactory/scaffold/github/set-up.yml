      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # A version is read from the tags.
          persist-credentials: false
      - name: Install wheelfactory
        run: pipx install "${REQUIREMENT:?set the repository variable WHEELFACTORY_REQUIREMENT}"
      - name: Allow the sandbox
        run: |
          # Ubuntu 24.04's AppArmor denies user namespaces. Without them, the job stops here.
          if ! unshare --map-root-user --net true; then
            sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
            unshare --map-root-user --net true
          fi

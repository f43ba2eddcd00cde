        run: |
          matrix=$(wheelfactory plan __MODE__--format github --out "$RUNNER_TEMP/wheelhouse")
          jobs=$(jq '.include | length' <<< "$matrix")
          if [ "$jobs" != 0 ]; then echo "matrix=$matrix" >> "$GITHUB_OUTPUT"; fi

      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ env.WHAT }}
          path: ${{ runner.temp }}
      - name: Check that only those files changed
        run: |
          git fetch "$RUNNER_TEMP/$WHAT.bundle" "HEAD:wheelfactory/$WHAT"
          test "$(git rev-parse "wheelfactory/$WHAT^@")" = "$GITHUB_SHA"
          mapfile -t others < <(jq --raw-output '":!" + .[]' <<< "$FILES")
          git diff --exit-code --stat HEAD "wheelfactory/$WHAT" -- . "${others[@]}"
      - name: Open or update the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          git push --force origin "wheelfactory/$WHAT"
          {
            git log -1 --format=%b "wheelfactory/$WHAT" | sed 's/^/    /'
            echo "This comes from $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID."
            echo "$ON_MERGE"
          } > "$RUNNER_TEMP/body.md"
          open=$(gh pr list --head "wheelfactory/$WHAT" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not))[0].number // empty')
          if [ -n "$open" ]; then
            gh pr edit "$open" --body-file "$RUNNER_TEMP/body.md"
          else
            gh pr create --base "$GITHUB_REF_NAME" --head "wheelfactory/$WHAT" \
              --title "$TITLE" --body-file "$RUNNER_TEMP/body.md"
          fi

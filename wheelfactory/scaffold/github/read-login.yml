        # IF read-password
        env:
          TWINE_USERNAME: ${{ vars.INDEX_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.INDEX_READ_PASSWORD }}
        # END

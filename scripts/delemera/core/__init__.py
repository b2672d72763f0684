"""What every other package needs: errors, files, records, the layout of results."""

"""What every layer of the translators uses: element types, and the ways in which a translation ends early."""

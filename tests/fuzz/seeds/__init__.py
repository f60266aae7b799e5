"""A module for each target, with `WORDS` for its dictionary, and `seeds()`.

That yields names and inputs. The replay fails if a seed named "good ..." is refused, or one named
"bad ..." is accepted. With any other name, it only has to keep the invariants.
"""

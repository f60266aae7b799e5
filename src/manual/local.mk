# The manual pages and the completer are made from the programs' own --help.
manual_sources = \
	src/manual/complete.sh src/manual/generate.py src/manual/roff.py src/manual/usage.py

nodist_man_MANS = manual/hutch.1 manual/hutchd.8 manual/hutch-gateway.8 manual/hutchd.conf.5
pkglibexec_SCRIPTS = hutch-complete

$(nodist_man_MANS) manual/complete &: $(manual_sources) docs/cli.md docs/configuration.md \
		hutch$(EXEEXT) hutchd$(EXEEXT) hutch-gateway$(EXEEXT) hutch-setup$(EXEEXT)
	$(AM_V_GEN)$(PYTHON) -B $(srcdir)/src/manual/generate.py . manual '$(VERSION)' '$(docdir)'

hutch-complete: manual/complete
	$(AM_V_at)install -m 755 $< $@

# A shell looks for a file that is named after the command.
bashdir = $(datadir)/bash-completion/completions
bash_DATA = manual/hutch manual/hutchd
fishdir = $(datadir)/fish/vendor_completions.d
fish_DATA = manual/hutch.fish manual/hutchd.fish
zshdir = $(datadir)/zsh/site-functions
zsh_DATA = manual/_hutch

$(bash_DATA): src/manual/hutch.bash
	$(AM_V_at)install -D -m 644 $< $@
$(fish_DATA): src/manual/hutch.fish
	$(AM_V_at)install -D -m 644 $< $@
$(zsh_DATA): src/manual/hutch.zsh
	$(AM_V_at)install -D -m 644 $< $@

CLEANFILES += $(nodist_man_MANS) manual/complete hutch-complete $(bash_DATA) $(fish_DATA) $(zsh_DATA)
EXTRA_DIST += $(manual_sources) src/manual/hutch.bash src/manual/hutch.fish src/manual/hutch.zsh

# The "compiler" that ccache runs when it lacks an entry: see entries.py.
# It succeeds only if there is a new entry to store.
[ -e entry.o.new ] && exec mv entry.o.new entry.o

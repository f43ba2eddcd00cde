"""libpq's own parser of connection strings, which needs no server."""

from psycopg2.extensions import parse_dsn

found = parse_dsn("postgresql://reader@localhost:5433/shop")
assert found == {"user": "reader", "host": "localhost", "port": "5433", "dbname": "shop"}, found

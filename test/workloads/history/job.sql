-- One job for sqlite3, about a second long: fill, index, join, group and sort.
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, amount REAL, note TEXT);
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, region INTEGER);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
INSERT INTO customers SELECT i, printf('customer-%05d', i), i % 17 FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
INSERT INTO orders SELECT i, 1 + i * 7919 % 5000, i * 31 % 1000 / 10.0, hex(i * 2654435761 % 1000003) FROM n;
CREATE INDEX by_customer ON orders (customer);
CREATE INDEX by_note ON orders (note);
SELECT region, count(*), round(sum(amount)) FROM orders JOIN customers ON customers.id = customer GROUP BY region;
SELECT count(DISTINCT note) FROM orders WHERE note LIKE '%33%';
UPDATE orders SET amount = amount * 1.1 WHERE customer % 3 = 0;
SELECT name, max(amount) FROM orders JOIN customers ON customers.id = customer GROUP BY name ORDER BY 2 DESC, 1 LIMIT 5;
DELETE FROM orders WHERE amount < 20;

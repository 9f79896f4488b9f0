-- Multiplying by primes scatters the values, and gives the same data every time.
BEGIN;

CREATE TABLE categories (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
INSERT INTO categories (name) VALUES ('Brakes'), ('Drivetrain'), ('Wheels'), ('Lights'), ('Tools');

CREATE TABLE regions (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
INSERT INTO regions (name) VALUES ('North'), ('East'), ('South'), ('West');

CREATE TABLE statuses (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
INSERT INTO statuses (name) VALUES ('open'), ('shipped'), ('delivered'), ('cancelled');

CREATE TABLE products (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    category_id INTEGER NOT NULL REFERENCES categories,
    price REAL NOT NULL CHECK (price > 0),
    stock INTEGER NOT NULL CHECK (stock >= 0)
);
INSERT INTO products (name, category_id, price, stock) VALUES
    ('Disc brake pads', 1, 14.5, 180), ('Rotor, 160 mm', 1, 27.9, 64), ('Brake cable', 1, 4.2, 310),
    ('Hydraulic lever', 1, 58, 12), ('Chain, 11-speed', 2, 31, 95), ('Cassette, 11-34', 2, 69.9, 28),
    ('Rear derailleur', 2, 84.5, 9), ('Flat pedals', 2, 36, 51), ('Inner tube', 3, 6.5, 420),
    ('Touring tyre', 3, 39.9, 77), ('Front wheel', 3, 129, 6), ('Rim tape', 3, 3.8, 0),
    ('Dynamo headlight', 4, 74, 22), ('Rear light', 4, 19.9, 88), ('Spoke reflectors', 4, 5.5, 140),
    ('Floor pump', 5, 44, 31), ('Chain tool', 5, 17.5, 46), ('Torque wrench', 5, 92, 4);

CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    region_id INTEGER NOT NULL REFERENCES regions,
    email TEXT
);
WITH place (word) AS (VALUES ('Harbour'), ('Hilltop'), ('Canal'), ('Market'), ('Station'), ('Mill'),
        ('Bridge'), ('Orchard'), ('Quarry'), ('Meadow')),
    trade (word) AS (VALUES ('Cycles'), ('Couriers'), ('Rentals'), ('Repairs'))
INSERT INTO customers (name, region_id, email)
SELECT place.word || ' ' || trade.word, 1 + (unicode(place.word) + length(trade.word)) % 4,
    iif(trade.word = 'Rentals', NULL, lower(place.word || '@' || trade.word || '.example'))
FROM place, trade;

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    status_id INTEGER NOT NULL REFERENCES statuses,
    placed_on DATE NOT NULL,
    express BOOLEAN NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer_id);
WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 600)
INSERT INTO orders
SELECT n, 1 + n * n * 7919 % 1009 % 40,
    CASE WHEN n % 23 = 0 THEN 4 WHEN n > 580 THEN 1 WHEN n > 560 THEN 2 ELSE 3 END,
    date('2026-01-01', (n * 364 / 600) || ' days'), n * 613 % 101 < 20
FROM counter;

CREATE TABLE order_items (
    order_id INTEGER NOT NULL REFERENCES orders ON DELETE CASCADE,
    product_id INTEGER NOT NULL REFERENCES products,
    quantity INTEGER NOT NULL CHECK (quantity > 0),
    unit_price REAL NOT NULL,
    PRIMARY KEY (order_id, product_id)
);
INSERT INTO order_items
SELECT orders.id, products.id, 1 + orders.id * products.id % 7 * 10 / (10 + CAST(price AS INT)), price
FROM orders, products
WHERE (orders.id * 7919 + products.id * products.id * orders.id * 31) % 97 < 12
    OR products.id = 1 + orders.id % 18;

CREATE VIEW monthly_sales AS
SELECT substr(placed_on, 1, 7) AS month, count(DISTINCT id) AS orders,
    round(sum(quantity * unit_price), 2) AS revenue
FROM orders JOIN order_items ON order_id = id
WHERE status_id <> 4
GROUP BY month;

COMMIT;

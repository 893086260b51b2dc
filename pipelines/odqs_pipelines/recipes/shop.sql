-- A made-up shop, for the sample tasks in sql.jsonl.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT, plan TEXT, joined_on TEXT);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price REAL, stock INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers, product_id INTEGER REFERENCES products, quantity INTEGER, status TEXT, channel TEXT, ordered_on TEXT);
INSERT INTO customers VALUES
(1, 'Ada', 'Leeds', 'basic', '2023-06-26'), (2, 'Bruno', 'Porto', 'basic', '2023-11-17'),
(3, 'Chloe', 'Graz', 'plus', '2022-04-21'), (4, 'Dev', 'Leeds', 'plus', '2021-02-12'),
(5, 'Elif', 'Porto', 'basic', '2021-07-18'), (6, 'Femi', 'Graz', 'plus', '2021-01-24'),
(7, 'Greta', 'Leeds', 'plus', '2022-03-28'), (8, 'Hugo', 'Porto', 'basic', '2021-02-05'),
(9, 'Ines', 'Graz', 'basic', '2022-03-05'), (10, 'Jonas', 'Leeds', 'plus', '2021-04-25'),
(11, 'Kira', 'Porto', 'plus', '2021-03-10'), (12, 'Liam', 'Graz', 'plus', '2021-09-22');
INSERT INTO products VALUES
(1, 'Kettle', 'kitchen', 34, 12), (2, 'Skillet', 'kitchen', 48, 3),
(3, 'Whisk', 'kitchen', 7, 40), (4, 'Blender', 'kitchen', 89, 6),
(5, 'Spade', 'garden', 26, 9), (6, 'Hose', 'garden', 41, 0),
(7, 'Shears', 'garden', 19, 22), (8, 'Lamp', 'office', 55, 4),
(9, 'Stapler', 'office', 9, 31), (10, 'Chair', 'office', 140, 7);
INSERT INTO orders VALUES
(1, 11, 4, 2, 'cancelled', 'web', '2024-01-01'), (2, 7, 5, 1, 'delivered', 'phone', '2024-01-04'),
(3, 3, 3, 3, 'delivered', 'store', '2024-01-07'), (4, 5, 10, 5, 'delivered', 'store', '2024-01-10'),
(5, 2, 5, 3, 'pending', 'store', '2024-01-13'), (6, 8, 6, 2, 'delivered', 'phone', '2024-01-16'),
(7, 12, 3, 1, 'delivered', 'web', '2024-01-19'), (8, 12, 6, 4, 'delivered', 'phone', '2024-01-22'),
(9, 6, 7, 5, 'pending', 'web', '2024-01-25'), (10, 8, 1, 6, 'delivered', 'web', '2024-01-28'),
(11, 2, 4, 4, 'delivered', 'store', '2024-02-01'), (12, 9, 5, 4, 'delivered', 'store', '2024-02-04'),
(13, 5, 1, 4, 'delivered', 'web', '2024-02-07'), (14, 6, 9, 5, 'delivered', 'web', '2024-02-10'),
(15, 6, 5, 6, 'returned', 'web', '2024-02-13'), (16, 5, 6, 3, 'delivered', 'web', '2024-02-16'),
(17, 11, 3, 6, 'cancelled', 'store', '2024-02-19'), (18, 8, 3, 6, 'delivered', 'web', '2024-02-22'),
(19, 10, 9, 4, 'delivered', 'web', '2024-02-25'), (20, 12, 10, 3, 'pending', 'store', '2024-02-28'),
(21, 8, 7, 2, 'delivered', 'web', '2024-03-01'), (22, 8, 6, 2, 'delivered', 'web', '2024-03-04'),
(23, 11, 7, 1, 'delivered', 'phone', '2024-03-07'), (24, 6, 3, 1, 'pending', 'phone', '2024-03-10'),
(25, 5, 3, 4, 'returned', 'web', '2024-03-13'), (26, 9, 8, 4, 'cancelled', 'store', '2024-03-16'),
(27, 8, 5, 3, 'delivered', 'phone', '2024-03-19'), (28, 3, 2, 4, 'pending', 'web', '2024-03-22'),
(29, 11, 8, 3, 'delivered', 'web', '2024-03-25'), (30, 8, 5, 5, 'pending', 'store', '2024-03-28'),
(31, 2, 6, 6, 'returned', 'web', '2024-04-01'), (32, 5, 6, 5, 'cancelled', 'store', '2024-04-04'),
(33, 8, 5, 6, 'cancelled', 'store', '2024-04-07'), (34, 6, 3, 5, 'pending', 'web', '2024-04-10'),
(35, 8, 9, 3, 'delivered', 'store', '2024-04-13'), (36, 8, 5, 5, 'cancelled', 'store', '2024-04-16'),
(37, 6, 5, 6, 'delivered', 'phone', '2024-04-19'), (38, 6, 3, 6, 'delivered', 'store', '2024-04-22'),
(39, 6, 9, 2, 'returned', 'web', '2024-04-25'), (40, 4, 6, 4, 'delivered', 'web', '2024-04-28'),
(41, 12, 7, 2, 'returned', 'phone', '2024-05-01'), (42, 5, 10, 5, 'pending', 'store', '2024-05-04'),
(43, 12, 1, 2, 'delivered', 'phone', '2024-05-07'), (44, 10, 3, 2, 'pending', 'web', '2024-05-10'),
(45, 11, 1, 4, 'delivered', 'web', '2024-05-13'), (46, 1, 3, 1, 'delivered', 'web', '2024-05-16'),
(47, 8, 4, 5, 'delivered', 'phone', '2024-05-19'), (48, 8, 6, 4, 'cancelled', 'web', '2024-05-22'),
(49, 10, 4, 2, 'cancelled', 'store', '2024-05-25'), (50, 1, 6, 4, 'delivered', 'phone', '2024-05-28'),
(51, 2, 9, 3, 'delivered', 'store', '2024-06-01'), (52, 2, 5, 5, 'returned', 'store', '2024-06-04'),
(53, 10, 5, 3, 'pending', 'web', '2024-06-07'), (54, 7, 7, 5, 'cancelled', 'store', '2024-06-10'),
(55, 8, 3, 2, 'returned', 'phone', '2024-06-13'), (56, 10, 8, 2, 'delivered', 'web', '2024-06-16'),
(57, 6, 1, 4, 'delivered', 'store', '2024-06-19'), (58, 10, 10, 5, 'delivered', 'store', '2024-06-22'),
(59, 11, 10, 4, 'delivered', 'phone', '2024-06-25'), (60, 4, 8, 3, 'delivered', 'phone', '2024-06-28');

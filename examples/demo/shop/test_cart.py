import unittest

from cart import total


class TotalTest(unittest.TestCase):
    def test_adds_prices(self):
        self.assertEqual(total([250, 750]), 1000)

    def test_takes_a_percentage_off(self):
        self.assertEqual(total([250, 750], discount_percent=10), 900)

def total(prices, discount_percent=0):
    """What a cart costs, in cents."""
    subtotal = sum(prices)
    return subtotal - discount_percent

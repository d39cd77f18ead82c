# The replies of a model that fixes shop/. Only these words are prepared: the calls really run.
- text: I'll run the tests and read the code.
  calls:
    - {name: run_command, arguments: {command: python3 -B -m unittest}}
    - {name: read_file, arguments: {path: cart.py}}
- text: "`total` takes the percentage off as if it were cents."
  calls:
    - name: edit_file
      arguments:
        path: cart.py
        old_string: return subtotal - discount_percent
        new_string: return subtotal - subtotal * discount_percent // 100
    - {name: run_command, arguments: {command: python3 -B -m unittest}}
- I changed `total` in cart.py to take a percentage of the subtotal, and ran the tests again.

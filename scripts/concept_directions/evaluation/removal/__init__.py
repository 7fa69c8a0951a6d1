"""Is the direction needed: does the concept go when the direction goes?"""

"""How far must the data shift before the direction fails?"""

"""Formulas, each written once as a function from tensors to tensors."""

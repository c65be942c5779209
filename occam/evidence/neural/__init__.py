"""Networks whose Laplace evidence selects their inputs. Tensors in, numbers out."""

"""Which encoder, layer and probe explain a linguistic property best."""

"""Mixed rows and pretrained encoders: each part trains by its own recipe, and logits add up."""

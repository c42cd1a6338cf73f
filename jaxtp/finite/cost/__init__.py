"""What each sampler would cost, and the choice between them."""

"""TensorBoard event files in Cloud Storage."""

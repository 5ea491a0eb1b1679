"""Special functions. Most compute in f64, so that an f32 result is rounded only once."""

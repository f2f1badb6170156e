"""Mathematical functions of the vector type. Every coefficient is derived here, exactly."""

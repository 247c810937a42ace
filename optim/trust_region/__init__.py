"""Methods that minimize a quadratic model of f within a region where the model is trusted."""

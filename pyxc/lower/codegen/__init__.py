"""The code generator: a template schedules each kernel as loop IR, and `mlir` renders that."""

"""The CPU target: LLVM code for this processor, run in this process."""

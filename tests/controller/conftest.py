from stack import idle_stack, stack

__all__ = ["idle_stack", "stack"]

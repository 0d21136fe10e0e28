from stack import idle_stack, own_project, shared_stack, stack

__all__ = ["idle_stack", "own_project", "shared_stack", "stack"]

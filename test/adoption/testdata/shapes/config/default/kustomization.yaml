namespace: op-system
namePrefix: op-
resources:
- ../rbac # The roles.

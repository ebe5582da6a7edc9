namespace: op-system
namePrefix: op-
resources:
- ../components/rbac # The roles.

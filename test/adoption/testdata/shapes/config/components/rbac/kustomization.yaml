resources:
- service_account.yaml
- leader_election_role_binding.yaml

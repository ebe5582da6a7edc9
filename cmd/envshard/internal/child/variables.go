package child

// The variables that put an operator in an environment.
const (
	EnvironmentVariable        = "ENVSHARD_ENVIRONMENT"
	DefaultEnvironmentVariable = "ENVSHARD_DEFAULT_ENVIRONMENT"
	LeaseNamespaceVariable     = "ENVSHARD_LEASE_NAMESPACE"
)

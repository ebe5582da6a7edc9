package roles

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
)

// FlowControl returns a priority level for an operator's Lease requests, and the FlowSchema
// that sends them there. Without these, Priority and Fairness puts a renewal in the same
// queues as the writes of the operator's reconciles.
func FlowControl(operator cluster.Operator) []metav1.Object {
	name := "envshard-" + operator.Name + "-leases"
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: flowcontrolv1.SchemeGroupVersion.String(), Kind: kind}
	}
	level := &flowcontrolv1.PriorityLevelConfiguration{
		TypeMeta: kind("PriorityLevelConfiguration"), ObjectMeta: metav1.ObjectMeta{Name: name},
		// The built-in leader-election level has the same share, and also lends none.
		Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
			Type: flowcontrolv1.PriorityLevelEnablementLimited,
			Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
				NominalConcurrencyShares: new(int32(10)), LendablePercent: new(int32(0)),
				LimitResponse: flowcontrolv1.LimitResponse{
					Type:    flowcontrolv1.LimitResponseTypeQueue,
					Queuing: &flowcontrolv1.QueuingConfiguration{Queues: 16, HandSize: 4, QueueLengthLimit: 50},
				},
			},
		},
	}
	schema := &flowcontrolv1.FlowSchema{
		TypeMeta: kind("FlowSchema"), ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: flowcontrolv1.FlowSchemaSpec{
			// This comes after the control plane's own Leases (100 and 200), and before any workload's requests.
			MatchingPrecedence:         250,
			PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: name},
			// The operator's ServiceAccount is not known here. So any may use the level, each with queues of its own.
			DistinguisherMethod: &flowcontrolv1.FlowDistinguisherMethod{Type: flowcontrolv1.FlowDistinguisherMethodByUserType},
			Rules: []flowcontrolv1.PolicyRulesWithSubjects{{
				Subjects: []flowcontrolv1.Subject{{Kind: flowcontrolv1.SubjectKindGroup, Group: &flowcontrolv1.GroupSubject{Name: "system:serviceaccounts"}}},
				ResourceRules: []flowcontrolv1.ResourcePolicyRule{{
					APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"},
					Namespaces: []string{operator.LeaseNamespace}, Verbs: []string{flowcontrolv1.VerbAll},
				}},
			}},
		},
	}
	return []metav1.Object{level, schema}
}

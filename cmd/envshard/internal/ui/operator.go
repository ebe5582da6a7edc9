package ui

import (
	"cmp"
	"slices"
	"time"

	"envshard.dev/envshard/cmd/envshard/internal/cluster"
	"envshard.dev/envshard/cmd/envshard/internal/report"
	"envshard.dev/envshard/cmd/envshard/internal/survey"
	"envshard.dev/envshard/internal/protocol/format"
)

// An operator is one operator's part of a frame.
type operator struct {
	// Operator is what "envshard status" shows, and Load what "envshard top" does.
	report.Operator
	Load     report.Load
	snapshot *cluster.Snapshot
	// rows has every object, with the unwell and then the busiest first.
	rows   []*row
	groups []*environment

	// These carry on from frame to frame.
	badges  badges
	changes []change
	trend   trend
}

// A row is one object in the list.
type row struct {
	Object                report.Reference
	Environment, Instance string
	Partition             int
	State                 string
	Health                report.Health
	// Problem is the reason of its first problem that does not pass by itself, if it has one.
	Problem string
	// Load is nil unless the object is among the busiest of its instance.
	Load *report.ObjectLoad
}

// newOperator takes the operator's part of the last frame, which is nil if there was none.
func newOperator(reading survey.Reading, last *operator, now time.Time) *operator {
	o := &operator{snapshot: reading.Judge.Snapshot, Load: report.LoadOf(reading.Judge.Snapshot), rows: make([]*row, 0, len(reading.Objects))}
	o.Operator = reading.Status(func(e report.Explanation) {
		r := &row{Object: e.Object, Environment: e.Route.Environment, Partition: e.Partition, State: e.State(), Health: e.Health}
		if e.Owner != nil {
			r.Instance = e.Owner.Instance
		}
		o.rows = append(o.rows, r)
	})
	o.rankRows()

	if last != nil {
		o.badges, o.changes, o.trend = last.badges, last.changes, last.trend
	}
	o.trend = o.trend.next(o.snapshot, now)
	o.badges = o.badges.assign(o.Environments, o.DefaultEnvironment, now)
	for _, e := range o.Environments {
		o.groups = append(o.groups, o.newEnvironment(e))
	}
	// The default environment comes first, and those with no instance last.
	slices.SortStableFunc(o.groups, func(a, b *environment) int {
		return cmp.Or(trueFirst(a.Default, b.Default), trueFirst(len(a.Replicas) > 0, len(b.Replicas) > 0))
	})
	if last != nil {
		o.noteChanges(last, now)
	}
	return o
}

func (o *operator) rankRows() {
	reasons, busy := map[report.Reference]string{}, map[report.Reference]*report.ObjectLoad{}
	for _, problem := range slices.Backward(o.Problems) {
		if problem.Object != nil && problem.Reason != report.NoOwnerYet {
			reasons[*problem.Object] = problem.Reason
		}
	}
	for i, load := range slices.Backward(o.Load.Objects) {
		busy[load.Object] = &o.Load.Objects[i]
	}
	for _, r := range o.rows {
		r.Problem, r.Load = reasons[r.Object], busy[r.Object]
	}
	workers := func(r *row) float64 {
		if r.Load == nil {
			return -1
		}
		return r.Load.Workers
	}
	slices.SortStableFunc(o.rows, func(a, b *row) int {
		return cmp.Or(trueFirst(a.Problem != "", b.Problem != ""), cmp.Compare(workers(b), workers(a)))
	})
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// Badge returns the badge of an instance.
func (o *operator) Badge(environment, id string) badge {
	return o.badges[format.Reference{Environment: environment, Token: id}]
}

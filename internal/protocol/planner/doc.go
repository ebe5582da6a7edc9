// Package planner decides who gets a partition. [Candidates] says which instances are fit to have any,
// [History] estimates the load, and [Plan] makes the next table from those. It does no I/O: the
// leader, in package member, gives it the figures and stores the table.
package planner

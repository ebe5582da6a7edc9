// Package crash draws the conclusions from a crash. A [Detector] matches crash notes with instances,
// and keeps partitions from one that is in a crash loop. [NextSuspects] blames the objects that were
// being reconciled, and [Suspects] finds out which of them is at fault.
package crash

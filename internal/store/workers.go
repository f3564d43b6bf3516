package store

import "sync"

// maxWorkers concurrent reads keep a disk busy. Each blocks a thread.
const maxWorkers = 4

// workerPool runs jobs in FIFO order, on goroutines that exist only while there are jobs.
type workerPool struct {
	mu          sync.Mutex
	jobs        []func()
	workerCount int
	isClosed    bool
	goroutines  sync.WaitGroup
}

// Go runs a job that reads from the disk, which an event loop must not do itself. Jobs
// that have not started when the store closes are discarded.
func (s *Store) Go(job func()) {
	p := &s.workers
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return
	}
	p.jobs = append(p.jobs, job)
	if p.workerCount < maxWorkers {
		p.workerCount++
		p.goroutines.Go(p.runJobs)
	}
}

func (p *workerPool) runJobs() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.jobs) > 0 {
		job := p.jobs[0]
		p.jobs[0], p.jobs = nil, p.jobs[1:]
		p.mu.Unlock()
		job()
		p.mu.Lock()
	}
	p.jobs = nil
	p.workerCount--
}

// close waits for the running jobs.
func (p *workerPool) close() {
	p.mu.Lock()
	p.isClosed, p.jobs = true, nil
	p.mu.Unlock()
	p.goroutines.Wait()
}

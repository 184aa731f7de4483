// Package usage marks the errors that are a mistake in what was asked, and not a
// failure to do it. Commands exit with status 2 on them.
package usage

import (
	"errors"
	"fmt"
)

type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

// Wrap marks err, and returns nil for nil.
func Wrap(err error) error {
	if err == nil {
		return nil
	}
	return mistake{err}
}

// Errorf returns a marked error with a formatted message.
func Errorf(format string, args ...any) error { return mistake{fmt.Errorf(format, args...)} }

// Is reports whether err, or an error that it wraps, is marked.
func Is(err error) bool { return errors.As(err, new(mistake)) }

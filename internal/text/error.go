package text

// Error returns an error that matches each of the causes, but reads as the message alone.
func Error(message string, causes ...error) error { return &wordedError{message, causes} }

type wordedError struct {
	message string
	causes  []error
}

func (e *wordedError) Error() string   { return e.message }
func (e *wordedError) Unwrap() []error { return e.causes }

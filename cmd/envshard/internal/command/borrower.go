package command

import (
	"fmt"
	"os"
	"os/user"
	"strings"
)

// borrower returns the environment to lend to, given the value of --environment.
func borrower(flag string) (string, error) {
	source, given := "--environment", flag
	if flag == "" {
		source, given = "$"+environmentVariable, strings.TrimSpace(os.Getenv(environmentVariable))
	}
	// What was typed is not rewritten: an operator given the same text would refuse it.
	if given != "" {
		err := cleanName(source, &given, given)
		return given, err
	}
	login := os.Getenv("USER")
	if current, err := user.Current(); login == "" && err == nil {
		login = current.Username
	}
	if name := environmentOf(login); name != "" {
		return name, nil
	}
	return "", fmt.Errorf("cannot make an environment's name of the user name %q. Give one with --environment", login)
}

// environmentOf makes "jane-doe" of "Jane.Doe" and of "CORP\jane_doe".
func environmentOf(login string) string {
	login = strings.ToLower(login[strings.LastIndexByte(login, '\\')+1:])
	name := strings.Join(strings.FieldsFunc(login, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "-")
	return strings.TrimRight(name[:min(len(name), 63)], "-")
}

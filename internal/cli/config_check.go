package cli

import (
	"fmt"
	"log/slog"
	"reflect"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
	"github.com/trivium-mq/trivium/internal/login"
)

// checkAsRunWould finds all that stops a start, short of the ports and the data.
func checkAsRunWould(config settings.Config) error {
	config, err := runFlags{}.apply(config)
	if err == nil {
		config, err = assembly.Check(config)
	}
	if err == nil {
		err = openSecrets(reflect.ValueOf(config), "")
	}
	if err == nil {
		err = login.CheckConfig(&config)
	}
	return err
}

// openSecrets reads each secret and each certificate beneath a value.
func openSecrets(value reflect.Value, path string) (err error) {
	if secret, ok := value.Interface().(settings.Secret); ok {
		if _, err := secret.Read(); err != nil {
			return &settings.Error{Path: path, Err: fmt.Errorf("%w; give the path of a file that holds it", err)}
		}
		return nil
	}
	if value.Kind() == reflect.Slice {
		for index := 0; err == nil && index < value.Len(); index++ {
			err = openSecrets(value.Index(index), fmt.Sprintf("%s[%d]", path, index))
		}
	}
	if value.Kind() != reflect.Struct {
		return err
	}
	for _, key := range schema.Keys(value.Type()) {
		field, _, _ := schema.Field(value, key)
		if err := openSecrets(field, schema.Join(path, key)); err != nil {
			return err
		}
	}
	if files := value.FieldByName("TLS"); files.IsValid() && !files.IsZero() {
		source, err := certificates.Open(files.Interface().(settings.TLS), slog.New(slog.DiscardHandler))
		if err != nil {
			return &settings.Error{Path: path, Err: err}
		}
		source.Close()
	}
	return nil
}

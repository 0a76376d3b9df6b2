package example;

import org.apache.qpid.jms.JmsConnectionFactory;
import org.messaginghub.pooled.jms.JmsPoolConnectionFactory;
import org.springframework.boot.autoconfigure.jms.JmsPoolConnectionFactoryFactory;
import org.springframework.boot.autoconfigure.jms.JmsPoolConnectionFactoryProperties;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Makes the pooled connection factory that Spring Boot made from spring.artemis.*. */
@Configuration
@EnableConfigurationProperties(BrokerConfiguration.Settings.class)
class BrokerConfiguration {
  @ConfigurationProperties("broker")
  record Settings(String url, String user, String password, @DefaultValue JmsPoolConnectionFactoryProperties pool) {}

  @Bean(destroyMethod = "stop")
  JmsPoolConnectionFactory jmsConnectionFactory(Settings settings) {
    var qpid = new JmsConnectionFactory(settings.user(), settings.password(), settings.url());
    return new JmsPoolConnectionFactoryFactory(settings.pool()).createPooledConnectionFactory(qpid);
  }
}

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Usage: java Post.java URL... Posts to each with both of Java's clients. */
class Post {
    public static void main(String[] urls) throws Exception {
        var bearer = "Bearer " + System.getenv("KEY");
        var client = HttpClient.newHttpClient();
        for (var url : urls) {
            var request = HttpRequest.newBuilder(URI.create(url)).header("Authorization", bearer);
            request.POST(HttpRequest.BodyPublishers.ofString("12345"));
            System.out.print(client.send(request.build(), HttpResponse.BodyHandlers.ofString()).body());

            var connection = URI.create(url).toURL().openConnection();
            connection.setRequestProperty("Authorization", bearer);
            connection.setDoOutput(true);
            connection.getOutputStream().write("12345".getBytes());
            connection.getInputStream().transferTo(System.out);
        }
    }
}
